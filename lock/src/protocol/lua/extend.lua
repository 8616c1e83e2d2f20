-- Extends one member of a group. KEYS: lock, group. ARGV: token, milliseconds.
return holds(ARGV[1]) and extend(ARGV[1], tonumber(ARGV[2])) or 0
