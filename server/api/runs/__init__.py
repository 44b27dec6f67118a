"""Starting and managing work: planning a run, launching its worker, attempts, regrades and audits."""
