"""The Ray actors that train a job (`worker`, `kvstore`), and the `crew` that supervises one attempt at it. Internal."""
