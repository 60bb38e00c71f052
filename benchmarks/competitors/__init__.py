"""Adapters that give Stoker and its competitors one interface, and the trials that measure them."""
