-- Who holds a lock. One holder of any mode is its token as the value. Several are a marker as the
-- value and a sorted set of tokens by expiry, which counts only while the marker is there.

local group = KEYS[4]

local function mode_of(value)
  return value:match('^rs1 (%S+)')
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

-- Drops members that ran out, and lets the marker last as long as the last one.
local function prune_group()
  call('ZREMRANGEBYSCORE', group, '-inf', digits(now()))
  local left = last_expiry() - now()
  if left <= 0 then return delete_value() end
  -- A client that has yet to learn of the policy must not make others' group evictable.
  if index or call('PTTL', group) ~= -1 then keep(group, left + 1) end
  set_value(value, left + 1)
end

-- Turns the one holder into a group of one. `prune_group` must follow, which stores the marker.
local function form_group(mode)
  local left = time_left()
  call('DEL', group)
  call('ZADD', group, digits(now() + left), value)
  keep(group, left + 1)
  value = 'rs1 ' .. mode .. ' group'
end

local function has_room(mode)
  if not value then return true end
  if mode == 'x' or mode ~= mode_of(value) then return false end
  if mode == 'r' then return true end
  local holders = is_group() and call('ZCOUNT', group, '(' .. digits(now()), '+inf') or 1
  return holders < tonumber(mode:sub(2))
end

local function add_holder(token, ms)
  if not value then return set_value(token, ms) end
  if not is_group() then form_group(mode_of(token)) end
  call('ZADD', group, digits(now() + ms), token)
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

local function remove_holder(token)
  if value == token then return delete_value() end
  call('ZREM', group, token)
  prune_group()
end
