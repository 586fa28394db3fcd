"""The store: prepared scans that are read by region. `docs/store.md` describes its format."""
