<?xml version="1.0"?>
<!-- Policy: no debugging, no sharing of keys, and encrypted registers. -->
<launchSecurity type="sev">
  <cbitpos>${cbitpos}</cbitpos>
  <reducedPhysBits>${reduced_phys_bits}</reducedPhysBits>
  <policy>0x0007</policy>
</launchSecurity>
