-- Shared by every script but fast_path, release_single_key, renew and restore.

local lock = KEYS[1]

-- Before 7.2, Redis does not say which command it refused.
local function checked(command, reply)
  if type(reply) == 'table' and reply.err then error(reply.err .. ' [' .. command .. ']', 0) end
  return reply
end

local function call(command, ...)
  return checked(command, redis.pcall(command, ...))
end

-- What is at the lock's key: false if nothing, '' if not ours. Functions that write it update this.
local value = redis.pcall('GET', lock)
if type(value) == 'table' and value.err:find('WRONGTYPE') then value = '' end
if checked('GET', value) and value:sub(1, 4) ~= 'rs1 ' then value = '' end

-- The token of a job with min_hold loses this ending when the job starts, and stays the same holder's.
if value and ARGV[1] and (value == ARGV[1] .. '\tstarting' or ARGV[1] == value .. '\tstarting') then
  value = ARGV[1]
end

local micros
local function now_micros()
  if not micros then
    local time = call('TIME')
    micros = time[1] * 1000000 + time[2]
  end
  return micros
end

local function now()
  return math.floor(now_micros() / 1000)
end
