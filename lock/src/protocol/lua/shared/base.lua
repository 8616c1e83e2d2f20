-- Shared by every script but free, drop and renew.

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
local held = redis.pcall('GET', lock)
if type(held) == 'table' and held.err:find('WRONGTYPE') then held = '' end
if checked('GET', held) and held:sub(1, 4) ~= 'rs1 ' then held = '' end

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
