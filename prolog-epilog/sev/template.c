#include "template.h"

#include <libxml/parser.h>
#include <string.h>

struct filling {
    GHashTable *values;
    GRegex *placeholder;
    char *unknown; /* the first name that has no value */
};

static const char *value_of(struct filling *filling, const char *name)
{
    const char *value = g_hash_table_lookup(filling->values, name);
    if (!value && !filling->unknown)
        filling->unknown = g_strdup(name);
    return value ? value : "";
}

static gboolean put_value(const GMatchInfo *match, GString *result, void *filling)
{
    g_autofree char *name = g_match_info_fetch(match, 1);
    g_string_append(result, value_of(filling, name));
    return FALSE;
}

/* A text node holds text as it is, and the library escapes it on the way out. */
static void fill_text(struct filling *filling, xmlNode *node)
{
    g_autofree char *text = g_regex_replace_eval(filling->placeholder, (char *)node->content, -1, 0,
                                                 0, put_value, filling, nullptr);
    xmlNodeSetContent(node, (xmlChar *)text);
}

/* Removes the attribute, and gives the value that it names; nullptr if the element lacks it. */
static const char *take_directive(struct filling *filling, xmlNode *element, const char *directive)
{
    xmlChar *name = xmlGetProp(element, (const xmlChar *)directive);
    if (!name)
        return nullptr;
    const char *value = value_of(filling, (char *)name);
    xmlFree(name);
    xmlUnsetProp(element, (const xmlChar *)directive);
    return value;
}

static void fill_element(struct filling *filling, xmlNode *element);

/* A table has a line for each item, and spaces between its columns. */
static void repeat(struct filling *filling, xmlNode *element, const char *list)
{
    static char *const names[] = {"item", "item2", "item3", "item4"};
    g_auto(GStrv) items = g_strsplit(list, strchr(list, '\n') ? "\n" : ",", -1);
    for (size_t i = 0; items[i] && *items[i]; i++) {
        g_hash_table_insert(filling->values, "index", g_strdup_printf("%zu", i));
        g_auto(GStrv) columns = g_strsplit(items[i], " ", G_N_ELEMENTS(names));
        for (size_t column = 0; columns[column]; column++)
            g_hash_table_insert(filling->values, names[column], g_strdup(columns[column]));
        fill_element(filling, xmlAddPrevSibling(element, xmlDocCopyNode(element, element->doc, 1)));
    }
}

/* False if the node has to go. */
static bool fill_node(struct filling *filling, xmlNode *node)
{
    if (node->type == XML_TEXT_NODE)
        fill_text(filling, node);
    if (node->type != XML_ELEMENT_NODE)
        return node->type == XML_TEXT_NODE;
    const char *needed = take_directive(filling, node, "if");
    const char *barred = take_directive(filling, node, "unless");
    const char *list = take_directive(filling, node, "each");
    if ((needed && !*needed) || (barred && *barred))
        return false;
    if (list)
        repeat(filling, node, list);
    else
        fill_element(filling, node);
    return !list;
}

static void fill_element(struct filling *filling, xmlNode *element)
{
    for (xmlAttr *attribute = element->properties; attribute; attribute = attribute->next)
        if (attribute->children)
            fill_node(filling, attribute->children);
    for (xmlNode *child = element->children, *next; child; child = next) {
        next = child->next;
        if (!fill_node(filling, child)) {
            xmlUnlinkNode(child);
            xmlFreeNode(child);
        }
    }
}

xmlDoc *template_fill(const char *path, GHashTable *values, GError **error)
{
    g_autoptr(xmlDoc) document =
        xmlReadFile(path, nullptr,
                    XML_PARSE_NONET | XML_PARSE_NOBLANKS | XML_PARSE_NOCDATA | XML_PARSE_NOERROR |
                        XML_PARSE_NOWARNING);
    if (!document) {
        const xmlError *cause = xmlGetLastError();
        fail(error, "can't use the template %s: line %d: %s", path, cause ? cause->line : 0,
             cause ? g_strchomp(cause->message) : "unreadable");
        return nullptr;
    }
    g_autoptr(GRegex) placeholder = g_regex_new("\\$\\{([^}]*)\\}", 0, 0, nullptr);
    struct filling filling = {.values = values, .placeholder = placeholder};
    fill_element(&filling, xmlDocGetRootElement(document));
    g_autofree char *unknown = filling.unknown;
    if (!unknown)
        return g_steal_pointer(&document);
    fail(error, "the template %s uses \"%s\", which has no value", path, unknown);
    return nullptr;
}
