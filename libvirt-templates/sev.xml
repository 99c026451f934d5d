<?xml version="1.0"?>
<!-- Policy: no debugging, and no sharing of keys. -->
<launchSecurity type="sev">
  <cbitpos>${cbitpos}</cbitpos>
  <reducedPhysBits>${reduced_phys_bits}</reducedPhysBits>
  <policy>0x0003</policy>
</launchSecurity>
