"""The offload scenarios, timed against other engines (`offload`) and shown step by step (`demo`)."""
