-- Frees a lock that this token holds alone and that nobody waits for. On 0, release.lua decides.
-- KEYS: lock, and waiters unless the slot is moving. ARGV: token.
if redis.pcall('GET', KEYS[1]) ~= ARGV[1] then return 0 end
if KEYS[2] and redis.call('EXISTS', KEYS[2]) == 1 then return 0 end
return redis.call('DEL', KEYS[1])
