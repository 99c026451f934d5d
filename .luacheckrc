-- Only what every Lua from 5.1 to 5.4 has, and what Slurm adds.
std = "min"
read_globals = { "slurm", "loadstring" }
max_line_length = 100
files["contrib/examples"] = { globals = { "slurm_job_submit", "slurm_job_modify" } }
files["tests"] = { globals = { "slurm" } }
