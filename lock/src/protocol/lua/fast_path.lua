-- Takes and frees locks that nobody waits for, any number of them, in order.
-- KEYS: lock, waiters and record for each, and on a server that evicts also index.
-- ARGV: token and milliseconds for each, where 0 frees.
-- Returns 1 or 0 for each, in a list if there are several. On 0, acquire.lua or release.lua decides.
local KEYS, ARGV, call = KEYS, ARGV, redis.call
local width = #KEYS == 2 * #ARGV and 4 or 3
local replies, all_clear, now

if #ARGV > 2 then
  -- One EXISTS asks about all the keys that could stand in the way.
  local keys = {}
  for at = 0, #ARGV / 2 - 1 do
    keys[#keys + 1] = KEYS[at * width + 2]
    if ARGV[at * 2 + 2] ~= '0' then keys[#keys + 1] = KEYS[at * width + 3] end
  end
  replies, all_clear = {}, call('EXISTS', (table.unpack or unpack)(keys)) == 0
end

for at = 0, #ARGV / 2 - 1 do
  local first, token, ms, done = at * width, ARGV[at * 2 + 1], ARGV[at * 2 + 2], false
  local lock, waiters, record = KEYS[first + 1], KEYS[first + 2], KEYS[first + 3]
  if ms == '0' then
    if all_clear or call('EXISTS', waiters) == 0 then
      local value = redis.pcall('GET', lock)
      -- The members of a quorum must all free it with the same script, whichever has evicted its key.
      done = value == token or (not value and (call('GET', record) or ''):match('^%d+ (.*)$') == token)
    end
    if done then call('DEL', lock, record) end
    if done and width == 4 then call('ZREM', KEYS[first + 4], record) end
  else
    done = (all_clear or call('EXISTS', waiters, record) == 0) and call('SET', lock, token, 'NX', 'PX', ms)
    if done and width == 4 then
      now = now or call('TIME')
      local deadline = string.format('%.0f', now[1] * 1000 + now[2] / 1000 + ms)
      call('ZADD', KEYS[first + 4], deadline, record)
      call('SET', record, deadline .. ' ' .. token)
    end
  end
  if not replies then return done and 1 or 0 end
  replies[#replies + 1] = done and 1 or 0
end
return replies
