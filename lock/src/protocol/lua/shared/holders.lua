-- Who holds a lock. One holder of any mode is its token at the key. Several are a marker at the
-- key and a sorted set of tokens by expiry, which counts only while the marker is there.

local group = KEYS[2]

local function mode_of(value)
  return value:match('^rs1 (%S+)')
end

local function is_group()
  return value and value:find('^rs1 %S+ group$')
end

local function holds(token)
  if value == token then return true end
  return is_group() and (tonumber(call('ZSCORE', group, token)) or 0) > now()
end

-- Drops members that ran out, and lets the marker last as long as the last one.
local function prune_group()
  call('ZREMRANGEBYSCORE', group, '-inf', now())
  local last = call('ZRANGE', group, -1, -1, 'WITHSCORES')[2]
  if last then
    call('PEXPIREAT', group, last)
    -- PEXPIREAT would delete the marker if that time came while this script runs.
    call('SET', lock, value, 'PXAT', last)
  else
    call('DEL', lock)
    value = false
  end
end

-- Turns the one holder into a group of one.
local function form_group(mode)
  local expiry = now() + call('PTTL', lock)
  call('DEL', group)
  call('ZADD', group, expiry, value)
  call('PEXPIREAT', group, expiry)
  value = 'rs1 ' .. mode .. ' group'
  call('SET', lock, value, 'KEEPTTL')
end

local function has_room(mode)
  if not value then return true end
  if mode == 'x' or mode ~= mode_of(value) then return false end
  if mode == 'r' then return true end
  return (is_group() and call('ZCOUNT', group, '(' .. now(), '+inf') or 1) < tonumber(mode:sub(2))
end

local function add_holder(token, ms)
  if not value then
    call('SET', lock, token, 'PX', ms)
    value = token
    return
  end
  if not is_group() then form_group(mode_of(token)) end
  call('ZADD', group, now() + ms, token)
  prune_group()
end

-- Never shortens. It always writes, so that WAIT counts it, and first with a command that a
-- server over maxmemory accepts.
local function extend(token, ms)
  if value == token then return call('PEXPIRE', lock, math.max(call('PTTL', lock), ms)) end
  prune_group()
  call('ZADD', group, 'GT', now() + ms, token)
  prune_group()
  return 1
end

local function remove_holder(token)
  if value == token then
    call('DEL', lock)
    value = false
  else
    call('ZREM', group, token)
    prune_group()
  end
end
