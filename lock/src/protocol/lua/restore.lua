-- Gives a member of a quorum a lease that it lacks, after a majority has renewed it.
-- ARGV: token, milliseconds.
if value then return 0 end
set_value(own_token, tonumber(ARGV[2]))
return 1
