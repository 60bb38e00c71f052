"""Schedule logic: when ticks are due, and which due ticks become jobs. Pure code, with no clock and no I/O.

A tick is one firing time, as a Unix timestamp. A `Trigger` (`cron`, `interval`, `recurrence`) generates ticks, and a
`Timetable` merges the triggers of one schedule. A `ScheduleSpec` adds the job and the policies, and a `Schedule` adds
the run-time status.
"""
