function love.conf(settings)
    settings.window.title = "Coin maze"
    settings.window.width = 576
    settings.window.height = 336
    settings.modules.audio = false
end
