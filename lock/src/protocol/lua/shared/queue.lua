-- Who waits. `queue` (for the lock) and `sleepers` (for a notification) are sorted sets of tokens
-- by arrival. `waiters` has an entry for each: '<alive until> <notified: 0 or 1> <channel>'.

local waiters, queue, sleepers = KEYS[5], KEYS[6], KEYS[7]

-- A waiter that has not polled for this long, or for its ttl if that is less, is skipped.
local HEARTBEAT_TIMEOUT_MS = 2000
-- A waiter that gets no message has this long to claim the lock with a poll. Such a waiter polls
-- at least every 300 ms, so it can miss one poll.
local CLAIM_WINDOW_MS = 750
-- How long the three keys outlast their last use.
local KEEP_MS = 2 * HEARTBEAT_TIMEOUT_MS
-- The most waiters that one script serves, since it blocks the server. Later scripts go on from there.
local BATCH = 50

local function ttl_of(token)
  return tonumber(token:match('^rs1 %S+ (%d+)'))
end

local function read_entry(token)
  local entry = call('HGET', waiters, token)
  if not entry then return nil end
  local alive_until, notified, channel = entry:match('^(%d+) (%d) (.*)$')
  return { alive_until = tonumber(alive_until), notified = notified == '1', channel = channel }
end

local function write_entry(token, entry)
  local notified = entry.notified and ' 1 ' or ' 0 '
  call('HSET', waiters, token, digits(entry.alive_until) .. notified .. entry.channel)
  keep(waiters, KEEP_MS)
end

-- How many listen on `channel`, or nil if this user may not ask. PUBLISH also counts subscribers, but
-- only those on this node, while a Cluster sends the message to all. A waiter that it missed could
-- still get the message, and enter. So they are counted first, with nothing published.
local function subscribers(channel)
  return redis.pcall('PUBSUB', 'NUMSUB', channel)[2]
end

-- Returns the new entry. The caller is alive, so if its subscription does not show, as behind a
-- sharding proxy, it will poll.
local function heartbeat(token, channel, notified)
  if channel ~= '' and (subscribers(channel) or 0) == 0 then channel = '' end
  local alive_until = now() + math.min(ttl_of(token), HEARTBEAT_TIMEOUT_MS)
  local entry = { alive_until = alive_until, notified = notified, channel = channel }
  write_entry(token, entry)
  keep(queue, KEEP_MS)
  keep(sleepers, KEEP_MS)
  return entry
end

local function append(set, token)
  local last = tonumber(call('ZRANGE', set, -1, -1, 'WITHSCORES')[2] or 0)
  call('ZADD', set, last + 1, token)
  keep(set, KEEP_MS)
end

-- 'listens', 'polls', or nil for a waiter that is gone.
local function presence(entry)
  if not entry or entry.alive_until <= now() then return nil end
  if entry.channel == '' then return 'polls' end
  local count = subscribers(entry.channel)
  if not count then return 'polls' end
  return count > 0 and 'listens' or nil
end

-- Moves up to `count` live sleepers to the queue.
local function notify(count)
  while count > 0 do
    local token = call('ZPOPMIN', sleepers)[1]
    if not token then return end
    local entry = read_entry(token)
    if presence(entry) then
      entry.notified = true
      write_entry(token, entry)
      append(queue, token)
      count = count - 1
    else
      call('HDEL', waiters, token)
    end
  end
end

local function remove_waiter(token)
  call('HDEL', waiters, token)
  call('ZREM', queue, token)
end

-- Tells a waiter to poll now. Unlike a hand-over, the message has no key.
local function prompt(token, entry)
  if entry and entry.channel ~= '' then redis.pcall('PUBLISH', entry.channel, token) end
end

-- Ends the wait of a batch of those in `set` whose score is at most `last`. Their polls do the next.
local function dismiss(set, last)
  for _, token in ipairs(call('ZRANGEBYSCORE', set, '-inf', last, 'LIMIT', 0, BATCH)) do
    prompt(token, read_entry(token))
    call('HDEL', waiters, token)
    call('ZREM', set, token)
  end
end

-- Removes a batch of waiters from `rank` of `set` on, until one that is not long dead. A waiter is
-- otherwise removed only when its turn comes, which behind a long holder may be never. After a stall
-- of the server every heartbeat is late, so one that has only just run out proves nothing.
local function remove_dead(set, rank)
  for _ = 1, BATCH do
    local token = call('ZRANGE', set, rank, rank)[1]
    if not token then return end
    local entry = read_entry(token)
    if entry and entry.alive_until + HEARTBEAT_TIMEOUT_MS > now() then return end
    call('HDEL', waiters, token)
    call('ZREM', set, token)
    if entry and entry.notified then notify(1) end
  end
end

-- Hands the lock to the head of the queue for as long as there is room. `caller` is alive whatever
-- its entry says. Returns 'open' if nobody is queued and nobody holds the lock exclusively, 'unfinished'
-- if it has served a batch and the next script must go on, and otherwise 'full'.
local function grant_next(caller)
  -- A notified holder whose lease ran out may not have acted on its notification.
  if not value and call('HDEL', waiters, 'notified') == 1 then notify(1) end
  local served = 0
  while not (value and (value == '' or mode_of(value) == 'x')) do
    local token = call('ZRANGE', queue, 0, 0)[1]
    if not token then return 'open' end
    local entry = read_entry(token)
    local state = token == caller and 'polls' or presence(entry)
    if state and not has_room(token) then
      if token:sub(-8) == '\tupgrade' and count_holders() == 1 then prompt(token, entry) end
      return 'full'
    end
    if served == BATCH then
      if token ~= caller then prompt(token, entry) end
      return 'unfinished'
    end
    served = served + 1
    remove_waiter(token)
    if state then
      local ttl = ttl_of(token)
      add_holder(token, state == 'listens' and ttl or math.min(ttl, CLAIM_WINDOW_MS))
      if entry.notified and call('EXISTS', sleepers) == 1 then
        call('HSET', waiters, 'notified', token)
        keep(waiters, KEEP_MS)
      end
      if state == 'listens' then redis.pcall('PUBLISH', entry.channel, token .. '\n' .. lock) end
    elseif entry and entry.notified then
      notify(1)
    end
  end
  return 'full'
end

-- One holder's token, a min_hold's value, or '' for another client's.
local function some_holder()
  return is_group() and call('ZRANGE', group, -1, -1)[1] or value or ''
end
