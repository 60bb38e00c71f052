"""The session settings that Stoker's SQL relies on, on its own connections and on a caller's."""

SQL_MODE = "STRICT_ALL_TABLES,PIPES_AS_CONCAT,NO_ENGINE_SUBSTITUTION"
NO_SELECT_LIMIT = 2**64 - 1  # The default of `sql_select_limit`.

# The part of max_allowed_packet that is reserved for the command byte and the packet headers.
PACKET_OVERHEAD_BYTES = 1024
