-- Who holds a lock. One holder of any mode is its token as the value. Several are a marker as the
-- value and a sorted set of tokens by expiry, which counts only while the marker is there.
--
-- A holder's surplus is what it takes beyond one place: its weight less 1, or 1 for an upgradable read.
-- The marker of a group with a surplus has the count of its members and their total surplus. That of a
-- barrier has how many have joined and its last complete round.
--
-- The holders of a semaphore may have different counts of permits. The marker's is at most the smallest.

local group = KEYS[4]

-- The mode of a token or a marker, and a token's surplus. Release 0.1 knows neither a surplus nor a
-- barrier, so such a token says x, and has the truth in its note.
local function mode_of(value)
  local mode = value:match('^rs1 :?([^ :]+)')
  if mode ~= 'x' or not value:find('\t', 1, true) then return mode, 0 end
  local noted, surplus = value:match('\t([rpb]%d*)%+(%d+)$')
  return noted or 'x', tonumber(surplus or 0)
end

local function is_barrier(mode)
  return mode:sub(1, 1) == 'b'
end

local function permits_of(value)
  local count = (mode_of(value) or ''):match('^p(%d+)$')
  return count and tonumber(count)
end

local function is_group()
  return value and value:find('^rs1 %S+ group$')
end

-- When a member's lease ends, or 0.
local function expiry_of(token)
  return tonumber(call('ZSCORE', group, token) or 0)
end

local function last_expiry()
  return tonumber(call('ZRANGE', group, -1, -1, 'WITHSCORES')[2] or 0)
end

-- The last member to leave may have been of release 0.1, which deletes the marker and not its record.
if recorded_until and is_group() and last_expiry() <= now() then value, recorded_until = false, nil end

local function holds(token)
  return value == token or (is_group() and expiry_of(token) > now())
end

-- Turns the one holder into a group of one. A marker must follow, and `prune_group`, which stores it.
local function form_group()
  local left = time_left()
  call('DEL', group)
  call('ZADD', group, digits(now() + left), value)
  keep(group, left + 1)
end

local function marker(mode, count, number, leader)
  if number == 0 and not is_barrier(mode) then return 'rs1 ' .. mode .. ' group' end
  return 'rs1 :' .. table.concat({ mode, digits(count), digits(number), leader }, ':') .. ' group'
end

-- The two numbers in the marker. A holder that is alone has no marker yet.
local function marked()
  local count, number = value:match('^rs1 :[^:]+:(%d+):(%d+)')
  return tonumber(count or 1), tonumber(number or 0)
end

local function count_holders()
  return is_group() and call('ZCOUNT', group, '(' .. digits(now()), '+inf') or 1
end

local function surplus_between(from, to, count)
  local total = 0
  for _, token in ipairs(call('ZRANGEBYSCORE', group, from, to, 'LIMIT', 0, count)) do
    total = total + select(2, mode_of(token))
  end
  return total
end

-- How many hold the lock, and their total surplus.
local function tally()
  if not is_group() then return 1, select(2, mode_of(value)) end
  local holders, count, total = count_holders(), marked()
  if total == 0 or count == holders then return holders, total end
  -- The marker still counts members that have run out.
  if count == call('ZCARD', group) then
    return holders, total - surplus_between('-inf', digits(now()), count)
  end
  -- An earlier release, or a renewal in a moving slot, has removed members and left the marker as it was.
  return holders, surplus_between('(' .. digits(now()), '+inf', holders)
end

-- Drops members that ran out, and lets the marker last as long as the last one.
local function prune_group()
  if value:find('^rs1 :[rp]') then value = marker(mode_of(value), tally()) end
  call('ZREMRANGEBYSCORE', group, '-inf', digits(now()))
  local left = last_expiry() - now()
  if left <= 0 then return delete_value() end
  -- A client that has yet to learn of the policy must not make others' group evictable.
  if index or call('PTTL', group) ~= -1 then keep(group, left + 1) end
  set_value(value, left + 1)
end

-- Whether each holder's count of permits is `needed` or more. The marker then gets the smallest.
-- Every poll asks this, so the field 'smallest' of `waiters` keeps a holder that has said no.
local function all_allow(needed)
  local function forbids(token) return token and permits_of(token) < needed and holds(token) end
  if forbids(call('HGET', KEYS[5], 'smallest')) then return false end
  local smallest = math.huge
  for _, token in ipairs(call('ZRANGEBYSCORE', group, '(' .. digits(now()), '+inf', 'LIMIT', 0, needed)) do
    if forbids(token) then
      if call('EXISTS', KEYS[5]) == 1 then call('HSET', KEYS[5], 'smallest', token) end
      return false
    end
    smallest = math.min(smallest, permits_of(token))
  end
  if smallest < math.huge then value = marker('p' .. digits(smallest), tally()) end
  return true
end

local function has_room(token)
  if not value then return true end
  local mode, surplus = mode_of(token)
  if permits_of(token) and permits_of(value) then
    local holders, total = tally()
    local needed = holders + total + 1 + surplus
    return needed <= permits_of(token) and (needed <= permits_of(value) or is_group() and all_allow(needed))
  end
  if mode == 'x' or mode ~= mode_of(value) then return false end
  if mode == 'r' then return surplus == 0 or select(2, tally()) == 0 end
  return marked() < tonumber(mode:sub(2)) and marked() == count_holders()
end

-- The marker once `token` has come (`change` is 1) or gone (-1).
local function next_marker(token, change)
  local mode, surplus = mode_of(value), select(2, mode_of(token))
  if is_barrier(mode) then return marker(mode, marked() + change, 0) end
  if change == 1 and mode ~= 'r' and permits_of(token) < permits_of(value) then mode = mode_of(token) end
  local holders, total = tally()
  return marker(mode, holders + change, total + change * surplus)
end

local function add_holder(token, ms)
  if not value then return set_value(token, ms) end
  local new_marker = next_marker(token, 1)
  if not is_group() then form_group() end
  call('ZADD', group, digits(now() + ms), token)
  -- A marker that was renewed in a moving slot can outlast its group, which is then made anew here.
  if call('ZCARD', group) == 1 then keep(group, ms + 1) end
  value = new_marker
  prune_group()
end

-- Never shortens. It always writes, so that WAIT counts it. A server that is over maxmemory refuses
-- a script whose first write could take more memory, so PEXPIRE goes first.
local function extend(token, ms)
  local left = math.max(time_left(), ms, 1)
  call('PEXPIRE', lock, digits(left))
  if value ~= token then
    call('ZADD', group, digits(math.max(expiry_of(token), now() + ms)), token)
    prune_group()
  elseif index or recorded_until then
    set_value(token, left)
  end
  return 1
end

local function remove_holder(token, entered)
  if value == token then
    -- A forced unlock of a latch. Its names and its id would otherwise stay for as long as it was to be kept.
    if token:sub(1, 10) == 'rs1 latch ' then
      call('DEL', group, KEYS[8])
      if index then call('ZREM', index, group, KEYS[8]) end
    end
    return delete_value()
  end
  -- A barrier goes on counting a member that has left, which is how the others find it broken.
  local breaks = is_barrier(mode_of(value)) and (entered or select(2, marked()) > 0)
  if not breaks then value = next_marker(token, -1) end
  call('ZREM', group, token)
  prune_group()
end
