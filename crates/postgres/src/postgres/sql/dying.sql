-- Whether a process of the server is gone, is ending, or has a fatal signal on its way. One that ends
-- in good order leaves pg_stat_activity first. proc(5) has the two files.
SELECT EXISTS (
    SELECT FROM (SELECT pid FROM pg_stat_get_activity(NULL)
                 UNION ALL SELECT split_part(pg_read_file('postmaster.pid'), E'\n', 1)::int) AS processes,
        pg_read_binary_file('/proc/' || pid || '/status', 0, 8192, true) AS status,
        pg_read_binary_file('/proc/' || pid || '/stat', 0, 8192, true) AS stat
    WHERE status IS NULL OR stat IS NULL
       -- SIGQUIT, SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGKILL and SIGSEGV.
       OR ('x' || left(split_part(encode(status, 'escape'), E'ShdPnd:\t', 2), 16))::bit(64)::int8 & x'57c'::int <> 0
       -- PF_EXITING and PF_SIGNALED.
       OR split_part(split_part(encode(stat, 'escape'), ') ', -1), ' ', 7)::int8 & x'404'::int <> 0)
