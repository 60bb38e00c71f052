"""The life cycle of stored jobs: enqueue, claim, outcomes, recovery, history and retention.

Some conditions in this package and in `stoker.store.flow` wrap a column in an expression that does not change its
value: `state || ''`, `id + 0`, `abs(lost_count)`, `coalesce(worker_id, 0)`. The expression hides the column from the
query planner, which then cannot use that column's index. The statement must start from its other condition, usually a
list of ids, whatever the table statistics say. Likewise, `(SELECT 1 ... LIMIT 1) IS NULL` replaces `NOT EXISTS`, which
PostgreSQL could turn into a join that reads the whole table. Simplifying these conditions changes the query plans.
"""
