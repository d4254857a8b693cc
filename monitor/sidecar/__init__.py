"""The running monitor: the I/O around the core. `app.Sidecar` joins the parts."""
