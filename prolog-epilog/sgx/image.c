/* From what the user typed to an image that the site allows. */
#include "keeper.h"

#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A relative path starts where the job was submitted, which --chdir does not change. */
static char *as_path(const char *given, char **env, const char *folder)
{
    const char *home = g_environ_getenv(env, "HOME");
    const char *submitted = g_environ_getenv(env, "SLURM_SUBMIT_DIR");
    if (g_path_is_absolute(given))
        return g_strdup(given);
    if (home && g_str_has_prefix(given, "~/"))
        return g_build_filename(home, given + 1, nullptr);
    return g_build_filename(submitted ? submitted : folder, given, nullptr);
}

/* Apptainer's references all have a transport, but Podman's can be a bare name. */
static bool may_be_reference(const char *given, const char *engine)
{
    return g_regex_match_simple("^[[:alnum:]][[:graph:]]*$", given, G_REGEX_DOLLAR_ENDONLY, 0) &&
           (strchr(given, ':') ||
            (strcmp(engine, "podman") == 0 && !g_str_has_suffix(given, ".sif") &&
             !g_str_has_suffix(given, ".tar")));
}

static bool examine_path(const char *path, struct image *image, GError **error)
{
    struct stat file;
    image->name = realpath(path, nullptr);
    if (!image->name || stat(image->name, &file) ||
        access(image->name, S_ISDIR(file.st_mode) ? R_OK | X_OK : R_OK))
        return fail_errno(error, "can't read the image %s", path);
    image->form = S_ISDIR(file.st_mode) ? IMAGE_FOLDER : IMAGE_FILE;
    return S_ISDIR(file.st_mode) || S_ISREG(file.st_mode) ||
           fail(error, "the image %s is neither a file nor a folder", path);
}

static bool check_allowed(const struct job *job, const struct image *image, GError **error)
{
    g_auto(GStrv) patterns =
        g_key_file_get_string_list(job->record, "partition", "allowed_images", nullptr, nullptr);
    if (!patterns || !*patterns)
        return true;
    /* A reference can name a file too, and that way climb out of an allowed folder. */
    bool climbs = strstr(image->name, "/../") || g_str_has_suffix(image->name, "/..");
    for (char **pattern = patterns; *pattern && !climbs; pattern++)
        if (fnmatch(*pattern, image->name, 0) == 0)
            return true;
    g_autofree char *list = g_strjoinv(", ", patterns);
    return fail(error, "the image %s is not allowed in partition %s, which takes %s", image->name,
                job_text(job, "job", "partition"), list);
}

bool find_image(const struct job *job, char **env, const char *folder, struct image *image,
                GError **error)
{
    const char *sites = job_text(job, "partition", "image");
    const char *given = job_text(job, "options", "tee-image");
    if (!*given)
        given = sites;
    if (!*given)
        return fail(error, "partition %s has no default image; name one with --tee-image",
                    job_text(job, "job", "partition"));
    bool is_sites = strcmp(given, sites) == 0;
    g_autofree char *path = as_path(given, env, folder);
    /* A file of the user's does not take the place of the site's reference. */
    if (may_be_reference(given, job_text(job, "partition", "engine")) &&
        (is_sites || access(path, F_OK)))
        *image = (struct image){g_strdup(given), IMAGE_REFERENCE};
    else if (!examine_path(path, image, error))
        return false;
    return is_sites || check_allowed(job, image, error);
}
