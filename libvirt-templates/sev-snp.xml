<?xml version="1.0"?>
<!-- Policy: SMT allowed; no debugging and no migration agent. -->
<launchSecurity type="sev-snp">
  <cbitpos>${cbitpos}</cbitpos>
  <reducedPhysBits>${reduced_phys_bits}</reducedPhysBits>
  <policy>0x00030000</policy>
</launchSecurity>
