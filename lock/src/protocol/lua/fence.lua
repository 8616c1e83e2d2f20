-- Gives the holder a new fence, or records one that it has from elsewhere. Returns 0 to others.
-- Own KEYS: fence. ARGV: token, the fence to record or 0.
if value ~= own_token then return 0 end
local last, fence = tonumber(call('GET', KEYS[4]) or 0), tonumber(ARGV[2])
if fence == 0 then fence = math.max(last + 1, now_micros()) end
last = math.max(last, fence)
local ahead = math.ceil(last / 1000) - now()
set_for(KEYS[4], digits(last), FENCE_KEPT_MS + math.max(ahead, 0))
return fence
