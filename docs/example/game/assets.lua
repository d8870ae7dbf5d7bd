-- Loads files, and loads each again when it changes. Nothing here knows about bundlefs.
local assets = {}
local watched = {}

local function version_of(path)
    local info = love.filesystem.getInfo(path)
    -- LÖVE gives times in whole seconds, so a file that has just changed is compared by its bytes.
    if info and math.abs(os.time() - info.modtime) <= 2 then return love.filesystem.read(path) end
    return info and info.modtime .. " " .. info.size
end

-- Calls `load(path)` now and after each change. A load that fails keeps what was there.
function assets.watch(path, load)
    watched[path] = {load = load, version = version_of(path)}
    load(path)
end

function assets.refresh()
    for path, asset in pairs(watched) do
        local version = version_of(path)
        if version ~= asset.version then
            asset.version = version
            local loaded, problem = pcall(asset.load, path)
            if not loaded then print(problem) end
        end
    end
end

return assets
