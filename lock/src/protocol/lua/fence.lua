-- Gives the holder a new fence, or records one that it has from elsewhere. Returns 0 to others.
-- KEYS: lock, fence. ARGV: token, the fence to record or 0.
if value ~= ARGV[1] then return 0 end
local last, fence = tonumber(call('GET', KEYS[2])) or 0, tonumber(ARGV[2])
if fence == 0 then fence = math.max(last + 1, now_micros()) end
last = math.max(last, fence)
local ahead = math.ceil(last / 1000) - now()
-- The record lasts until the clock is ten minutes past it. tostring would keep only 14 digits.
call('SET', KEYS[2], string.format('%.0f', last), 'PX', 600000 + math.max(ahead, 0))
return fence
