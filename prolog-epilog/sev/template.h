/* XML templates. libvirt-templates/guest.xml describes the notation. */
#pragma once

#include <libxml/tree.h>

#include "prolog-epilog/common/error.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(xmlDoc, xmlFreeDoc)

/* `values` maps names to texts. */
xmlDoc *template_fill(const char *path, GHashTable *values, GError **error);
