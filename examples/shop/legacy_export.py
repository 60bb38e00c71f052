"""A placeholder for an existing program that does not use Stoker. Its output is stored with each run."""

print("exported the ledger")
