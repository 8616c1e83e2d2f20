-- Takes and frees locks that nobody waits for, any number of them, in order.
-- ARGV: token and milliseconds for each, where 0 frees.
-- KEYS: lock and waiters for each, and for a take also record. On a server that evicts, each has
-- lock, waiters, record and index, and the index is the same for all.
-- Returns 1 or 0 for each, in a list if there are several. On 0, acquire.lua or release.lua decides.
local KEYS, ARGV, call = KEYS, ARGV, redis.call
local index = #KEYS == 2 * #ARGV and KEYS[4]
local take_keys, free_keys = index and 4 or 3, index and 4 or 2
local replies, all_clear, first

if #ARGV > 2 then
  -- One EXISTS asks about all the keys that could stand in the way.
  local keys, count = {}, 0
  first = 1
  for at = 2, #ARGV, 2 do
    if ARGV[at] == '0' then
      keys[count + 1] = KEYS[first + 1]
      count, first = count + 1, first + free_keys
    else
      keys[count + 1], keys[count + 2] = KEYS[first + 1], KEYS[first + 2]
      count, first = count + 2, first + take_keys
    end
  end
  replies, all_clear = {}, call('EXISTS', (table.unpack or unpack)(keys)) == 0
end

-- The index is written once, at the end. `deadlines` has one for each number of milliseconds.
local added, removed, deadlines = index and {}, index and {}, index and {}
local done
first = 1
for at = 2, #ARGV, 2 do
  local token, ms = ARGV[at - 1], ARGV[at]
  local lock, waiters, record = KEYS[first], KEYS[first + 1], KEYS[first + 2]
  if ms == '0' then
    first, done = first + free_keys, false
    if all_clear or call('EXISTS', waiters) == 0 then
      local value = redis.pcall('GET', lock)
      -- The members of a quorum must all free it with this script, whichever has evicted its key.
      if index and not value then value = (call('GET', record) or ''):match('^%d+ (.*)$') end
      done = value == token
    end
    if done and index then
      call('DEL', lock, record)
      removed[#removed + 1] = record
    elseif done then
      call('DEL', lock)
    end
  else
    first = first + take_keys
    done = (all_clear or call('EXISTS', waiters, record) == 0) and call('SET', lock, token, 'NX', 'PX', ms)
    if done and index then
      if not deadlines[ms] then
        local time = call('TIME')
        deadlines[ms] = string.format('%.0f', time[1] * 1000 + time[2] / 1000 + ms)
      end
      call('SET', record, deadlines[ms] .. ' ' .. token)
      added[#added + 1] = deadlines[ms]
      added[#added + 1] = record
    end
  end
  if replies then replies[at / 2] = done and 1 or 0 end
end

-- A lock that is freed may be taken again in the same call, so its removal comes first.
if index and #removed > 0 then call('ZREM', index, (table.unpack or unpack)(removed)) end
if index and #added > 0 then call('ZADD', index, (table.unpack or unpack)(added)) end
return replies or done and 1 or 0
