-- Shared by every script that names more than one key, but for fast_path.
-- KEYS: lock, record, index, and then the script's own. ARGV starts with the caller's token, if any.
--
-- A cache evicts only keys that have an expiry. On such a server a lock's value and deadline are also
-- in `record`, and no key but the lock's own expires: `index` lists the others by when they are due
-- to go, and sweep.lua deletes them. Where a script is not to use either, it gets the lock's key again.

local lock = KEYS[1]
local record = KEYS[2] ~= lock and KEYS[2]
local index = KEYS[3] ~= lock and KEYS[3]

-- A fence is kept until the clock is this far past it.
local FENCE_KEPT_MS = 600000

-- Before 7.2, Redis does not say which command it refused.
local function checked(command, reply)
  if type(reply) == 'table' and reply.err then error(reply.err .. ' [' .. command .. ']', 0) end
  return reply
end

local function call(command, ...)
  return checked(command, redis.pcall(command, ...))
end

-- Lua keeps only 14 digits of a number in a string, and Redis 7.2 passes 100000000 on as 1e+8.
local function digits(number)
  return string.format('%.0f', number)
end

local micros
local function now_micros()
  if not micros then
    local time = call('TIME')
    micros = tonumber(time[1]) * 1000000 + tonumber(time[2])
  end
  return micros
end

local function now()
  return math.floor(now_micros() / 1000)
end

-- Keeps a key other than the lock's own for `ms` from now.
local function keep(key, ms)
  if not index then return call('PEXPIRE', key, digits(ms)) end
  call('ZADD', index, digits(now() + ms), key)
  call('PERSIST', key)
end

-- Sets a string other than the lock's own for `ms` from now.
local function set_for(key, text, ms)
  if not index then return call('SET', key, text, 'PX', digits(ms)) end
  call('ZADD', index, digits(now() + ms), key)
  call('SET', key, text)
end
