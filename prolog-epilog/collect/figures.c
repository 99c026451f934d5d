#include "figures.h"

#include <string.h>

void figure_set_part(GKeyFile *figures, const char *name, const char *part, uint64_t value,
                     const char *source)
{
    g_key_file_set_string(figures, name, FIGURE_SOURCE, source);
    g_key_file_set_uint64(figures, name, part, value);
}

void figure_set(GKeyFile *figures, const char *name, uint64_t value, const char *source)
{
    figure_set_part(figures, name, FIGURE_VALUE, value, source);
}

bool figure_get(GKeyFile *figures, const char *name, uint64_t *value)
{
    *value = g_key_file_get_uint64(figures, name, FIGURE_VALUE, nullptr);
    return g_key_file_has_key(figures, name, FIGURE_VALUE, nullptr);
}

void figure_raise(GKeyFile *figures, const char *name, uint64_t value, const char *source)
{
    uint64_t known;
    if (!figure_get(figures, name, &known) || value > known)
        figure_set(figures, name, value, source);
}

bool number_in(const char *text, const char *key, uint64_t *value)
{
    size_t length = strlen(key);
    for (const char *line = text; line && *line;) {
        if (strncmp(line, key, length) == 0 && (length == 0 || g_ascii_isspace(line[length]))) {
            char *end;
            *value = g_ascii_strtoull(line + length, &end, 10);
            return end != line + length;
        }
        line = strchrnul(line, '\n');
        line += *line != '\0';
    }
    return false;
}

char *text_of(const char *folder, const char *name)
{
    g_autofree char *path = g_build_filename(folder, name, nullptr);
    char *text = nullptr;
    g_file_get_contents(path, &text, nullptr, nullptr);
    return text;
}

bool number_of(const char *folder, const char *name, const char *key, uint64_t *value)
{
    g_autofree char *text = text_of(folder, name);
    return number_in(text, key, value);
}
