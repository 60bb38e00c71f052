"""Flow control: unique keys, limits, rates, prerequisites and expiry.

A job with a key, a limit, a rate or a prerequisite is *managed*: it is `blocked` until the resolver makes it ready. The
resolver also cancels the jobs that expire. Each event that can affect such a job, such as an enqueue or the end of a
run, adds an item to the resolver queue in the same transaction. An item only names a job or a semaphore, and the
resolver derives what to do from their current state.

In a dependency, the *parent* is the prerequisite and the *child* is the dependant that waits for it.

Only one resolver round runs at a time in the cluster, so rounds cannot race with each other. A round never waits for
a row lock, because an application's transaction may hold it.

`stoker.store.jobs` explains conditions such as `state || ''`, which keep the query planner from using an index.
"""
