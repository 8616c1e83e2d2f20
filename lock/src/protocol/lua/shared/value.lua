-- The lock's value, which is at its key, or in its record once the key has been evicted. Later parts
-- get it as `value`, and the caller's token as `own_token`. The two are equal if the caller holds the
-- lock alone, even where only one of them has a note in Redis or in ARGV.

-- False if the lock is free, and '' if the value is not ours. Functions that write it update this.
local value = redis.pcall('GET', lock)
if type(value) == 'table' and value.err:find('WRONGTYPE') then value = '' end
if checked('GET', value) and value:sub(1, 4) ~= 'rs1 ' then value = '' end

-- Set for as long as the record stands in for the key.
local recorded_until
if record and not value then
  local deadline, recorded = (call('GET', record) or ''):match('^(%d+) (.*)$')
  if deadline and tonumber(deadline) > now() then
    recorded_until, value = tonumber(deadline), recorded
  end
end

-- A token may end in a tab and a note. It loses that when its job starts or its read is upgraded, and
-- stays the same holder's.
local function without_note(token)
  return token:sub(1, (token:find('\t', 1, true) or 0) - 1)
end

local own_token = ARGV[1]
if value and own_token and value ~= own_token then
  -- The caller's job has started, and Redis has yet to hear of it. The next write stores that.
  if value == own_token .. '\tstarting' then value = own_token end
  -- The note went while this request was on its way, and the request must not put it back.
  if without_note(own_token) == value then own_token = value end
end

-- As PTTL gives it.
local function time_left()
  return recorded_until and recorded_until - now() or call('PTTL', lock)
end

local function set_value(new_value, ms)
  value, recorded_until = new_value, nil
  call('SET', lock, value, 'PX', digits(ms))
  -- A token with no dot in its id is of release 0.1, which would leave its record behind.
  if index and not value:find('^rs1 [xrp]%d* %d+ [^. ]+ ') then
    set_for(record, digits(now() + ms) .. ' ' .. value, ms)
  end
end

local function delete_value()
  value, recorded_until = false, nil
  call('DEL', lock, record or lock)
  if index then call('ZREM', index, record) end
end
