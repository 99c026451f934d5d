/* A guest's network devices. Addresses are in host order, and failures set errno. */
#pragma once

#include <stdint.h>

#define CARD "eth0"

bool interface_up(const char *device, uint32_t address, uint32_t mask);
/* Gives the card this one address, and sends everything else to the gateway. */
bool card_up(uint32_t address, uint32_t gateway);
