"""SEV-SNP attestation reports: their format, their checks, and a stand-in that makes them."""
