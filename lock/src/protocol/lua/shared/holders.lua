-- Who holds a lock. One holder of any mode is its token at the key. Several are a marker at the
-- key and a sorted set of tokens by expiry, which counts only while the marker is there.

local group = KEYS[2]

local function mode_of(value)
  return value:match('^rs1 (%S+)')
end

local function is_group()
  return held and held:find('^rs1 %S+ group$')
end

local function holds(token)
  if held == token then return true end
  return is_group() and (tonumber(call('ZSCORE', group, token)) or 0) > now()
end

-- Drops members that ran out, and lets the marker last as long as the last one.
local function settle()
  call('ZREMRANGEBYSCORE', group, '-inf', now())
  local last = call('ZRANGE', group, -1, -1, 'WITHSCORES')[2]
  if last then
    call('PEXPIREAT', group, last)
    -- PEXPIREAT would delete the marker if that time came while this script runs.
    call('SET', lock, held, 'PXAT', last)
  else
    call('DEL', lock)
    held = false
  end
end

-- Turns the one holder into a group of one.
local function form_group(mode)
  local expiry = now() + call('PTTL', lock)
  call('DEL', group)
  call('ZADD', group, expiry, held)
  call('PEXPIREAT', group, expiry)
  held = 'rs1 ' .. mode .. ' group'
  call('SET', lock, held, 'KEEPTTL')
end

local function has_room(mode)
  if not held then return true end
  if mode == 'x' or mode ~= mode_of(held) then return false end
  if mode == 'r' then return true end
  return (is_group() and call('ZCOUNT', group, '(' .. now(), '+inf') or 1) < tonumber(mode:sub(2))
end

local function admit(token, ms)
  if not held then
    call('SET', lock, token, 'PX', ms)
    held = token
    return
  end
  if not is_group() then form_group(mode_of(token)) end
  call('ZADD', group, now() + ms, token)
  settle()
end

-- Never shortens. It always writes, so that WAIT counts it, and first with a command that a
-- server over maxmemory accepts.
local function extend(token, ms)
  if held == token then return call('PEXPIRE', lock, math.max(call('PTTL', lock), ms)) end
  settle()
  call('ZADD', group, 'GT', now() + ms, token)
  settle()
  return 1
end

local function dismiss(token)
  if held == token then
    call('DEL', lock)
    held = false
  else
    call('ZREM', group, token)
    settle()
  end
end
