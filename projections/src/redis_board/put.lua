-- Sets each key to its JSON value unless it holds a later version, or removes it if the value is empty.
-- The last argument is the expiry, in seconds.

local function holds_later(key, value)
    local held, offered = cjson.decode(redis.call('GET', key)).version, cjson.decode(value).version
    for place, number in ipairs(offered) do
        if held[place] ~= number then
            return held[place] > number
        end
    end
    return false
end

for index, key in ipairs(KEYS) do
    local value = ARGV[index]
    if value == '' then
        redis.call('DEL', key)
    else
        -- A key that is missing, or holds anything else, has no version to defend.
        local is_readable, is_later = pcall(holds_later, key, value)
        if not (is_readable and is_later) then
            redis.call('SET', key, value, 'EX', ARGV[#ARGV])
        end
    end
end
