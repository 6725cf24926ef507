/* `show FOLDER` lists a tree with all that an image says of it; `show` alone prints how it was started. */
#define _GNU_SOURCE
#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void list(const char *folder) {
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0)
        printf("%s cannot be read\n", folder);
    for (int i = 0; i < count; i++) {
        char path[4096], text[256] = "";
        const char *name = entries[i]->d_name;
        struct stat about;
        snprintf(path, sizeof path, "%s/%s", folder, name);
        if (!strcmp(name, ".") || !strcmp(name, "..") || !strcmp(path, "./dev") || !strcmp(path, "./proc") ||
            !strcmp(path, "./sys"))
            continue;
        if (lstat(path, &about)) {
            printf("%s is listed and missing\n", path);
            continue;
        }
        printf("%s %o", path + 1, about.st_mode);
        if (S_ISLNK(about.st_mode) && readlink(path, text, sizeof text - 1) > 0)
            printf(" -> %s", text);
        if (S_ISREG(about.st_mode)) {
            unsigned sum = 0;
            FILE *file = fopen(path, "r");
            for (int byte; file && (byte = getc_unlocked(file)) != EOF;)
                sum = sum * 31 + byte;
            printf(" links=%lu time=%ld size=%ld sum=%x", about.st_nlink, about.st_mtime, about.st_size, sum);
            if (file)
                fclose(file);
        }
        putchar('\n');
        if (S_ISDIR(about.st_mode))
            list(path);
    }
}

int main(int count, char **words) {
    if (count > 1) {
        if (chdir(words[1]))
            return 1;
        list(".");
        return 0;
    }
    printf("in %s\n", get_current_dir_name());
    for (char **variable = environ; *variable; variable++)
        puts(*variable);
    return 0;
}
