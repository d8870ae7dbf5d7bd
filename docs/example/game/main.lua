-- Collect the coins with the arrow keys. Edit the art or the level while it runs.
local assets = require("assets")

local TILE = 48
local ART = {["#"] = "art/wall.png", ["o"] = "art/coin.png", ["@"] = "art/hero.png"}
local STEPS = {left = {-1, 0}, right = {1, 0}, up = {0, -1}, down = {0, 1}}
local images, rows, hero = {}, {}, {x = 1, y = 1}

local function load_level(path)
    local text = assert(love.filesystem.read(path))
    rows = {}
    for line in text:gmatch("[^\r\n]+") do
        local row = {}
        for cell in line:gmatch(".") do
            if cell == "@" then hero = {x = #row + 1, y = #rows + 1} end
            row[#row + 1] = cell == "@" and " " or cell
        end
        rows[#rows + 1] = row
    end
end

local function draw_tile(cell, x, y)
    local image = images[cell]
    if image then
        love.graphics.draw(image, (x - 1) * TILE, (y - 1) * TILE, 0, TILE / image:getWidth(), TILE / image:getHeight())
    end
end

function love.load()
    love.graphics.setDefaultFilter("nearest")
    for cell, file in pairs(ART) do
        assets.watch(file, function(path) images[cell] = love.graphics.newImage(path) end)
    end
    assets.watch("level.txt", load_level)
end

love.update = assets.refresh

function love.keypressed(key)
    if key == "escape" then love.event.quit() end
    local step = STEPS[key] or {0, 0}
    local x, y = hero.x + step[1], hero.y + step[2]
    if rows[y] and rows[y][x] and rows[y][x] ~= "#" then
        hero = {x = x, y = y}
        rows[y][x] = " "
    end
end

function love.draw()
    for y, row in ipairs(rows) do
        for x, cell in ipairs(row) do draw_tile(cell, x, y) end
    end
    draw_tile("@", hero.x, hero.y)
end
