-- Takes and frees locks that nobody waits for, any number of them, in order.
-- KEYS: lock and waiters for each. ARGV: token and milliseconds for each, where 0 frees.
-- Returns 1 or 0 for each, in a list if there are several. On 0, acquire.lua or release.lua decides.
local KEYS, ARGV, call = KEYS, ARGV, redis.call
local replies, nobody_waits

if #KEYS > 2 then
  -- `replies` first holds the `waiters` keys, so that one EXISTS can ask about them all.
  replies = {}
  for index = 2, #KEYS, 2 do replies[index / 2] = KEYS[index] end
  nobody_waits = call('EXISTS', unpack(replies)) == 0
end

for index = 1, #KEYS, 2 do
  local lock, token, ms, done = KEYS[index], ARGV[index], ARGV[index + 1], false
  if nobody_waits or call('EXISTS', KEYS[index + 1]) == 0 then
    if ms == '0' then
      done = redis.pcall('GET', lock) == token and call('DEL', lock)
    else
      done = call('SET', lock, token, 'NX', 'PX', ms)
    end
  end
  if not replies then return done and 1 or 0 end
  replies[(index + 1) / 2] = done and 1 or 0
end
return replies
