-- How each kind of partition runs a job. The policy gives a partition's kind by these names.
--   order         among kinds when there is no prediction: by what each usually costs
--   native        outside any TEE, so the job is taken as it is
--   title         for messages
--   gres          what a job reserves on each node
--   has_guest     the job needs memory for a guest too
--   has_enclaves  its GRES is MiB of EPC, and its node must be told of the job's level
--   needs_image   the job runs in a container, so it is not sent there unasked
--   spans_nodes   the job may have several nodes

return {
  native = { order = 1, native = true, spans_nodes = true },
  sev = { order = 2, title = "SEV", gres = "tee_asid", has_guest = true, spans_nodes = true },
  sgx = { order = 3, title = "SGX", gres = "tee_epc", has_enclaves = true, needs_image = true },
}
