#include "engine/flash/pages.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/random.h>

#include "base/clock.h"

#define REST_MS 60000

struct flash_page *flash_pages;

/* Guards the taking of pages. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t last_sequence;

bool pages_init(void) {
    last_sequence = 0;
    flash_pages = aligned_alloc(CACHE_LINE, device.page_count * sizeof *flash_pages);
    if (flash_pages)
        memset(flash_pages, 0, device.page_count * sizeof *flash_pages);
    return flash_pages != NULL;
}

void pages_destroy(void) {
    free(flash_pages);
    flash_pages = NULL;
}

/* Counts the file's available pages, and lowers `*first` to the first of them. */
static uint32_t available_in(const struct flash_file *file, uint32_t *first) {
    uint64_t now = clock_ms();
    uint32_t count = 0;
    for (uint32_t number = file->first_page; number < file->first_page + file->page_count;
         number++) {
        const struct flash_page *page = &flash_pages[number];
        if (page->state == PAGE_FREE && page->rests_until_ms <= now) {
            *first = MIN(*first, number);
            count++;
        }
    }
    return count;
}

/* Counts the available pages, and sets `*next` to the one to take. That is in the file with the
 * most of them, which spreads the work over the drives. */
static uint32_t count_available(uint32_t *next) {
    uint32_t total = 0, most = 0;
    for (unsigned i = 0; i < device.file_count; i++) {
        uint32_t first = NO_PAGE;
        uint32_t count = available_in(&device.files[i], &first);
        if (count > most)
            *next = first;
        most = MAX(most, count);
        total += count;
    }
    return total;
}

uint32_t pages_available(void) {
    return count_available(&(uint32_t){NO_PAGE});
}

uint32_t pages_take(uint32_t spare) {
    uint32_t number = NO_PAGE;
    pthread_mutex_lock(&lock);
    if (count_available(&number) > spare) {
        uint64_t salt;
        CHECK(getrandom(&salt, sizeof salt, 0) == sizeof salt);
        flash_pages[number].salt = salt;
        flash_pages[number].unusable = 0;
        flash_pages[number].sequence = ++last_sequence;
        flash_pages[number].state = PAGE_OPEN;
    } else {
        number = NO_PAGE;
    }
    pthread_mutex_unlock(&lock);
    return number;
}

uint64_t pages_live_items(void) {
    uint64_t items = 0;
    for (uint32_t number = 0; number < device.page_count; number++)
        items += flash_pages[number].live_items;
    return items;
}

bool page_is_settled(const struct flash_page *page) {
    return page->state == PAGE_FULL && page->unwritten == 0;
}

void page_free(struct flash_page *page) {
    CHECK(page_is_settled(page) && page->live_items == 0);
    page->sequence = 0;
    page->state = PAGE_FREE;
}

void pages_rest_from(uint32_t number) {
    const struct flash_file *file = device_locate(number * device.page_size, &(off_t){0});
    uint64_t until = clock_ms() + REST_MS;
    for (; number < file->first_page + file->page_count; number++)
        flash_pages[number].rests_until_ms = until;
}

void page_restore(struct flash_page *page, uint64_t salt, uint64_t sequence) {
    pthread_mutex_lock(&lock);
    page->salt = salt;
    page->sequence = sequence;
    page->state = PAGE_FULL;
    last_sequence = MAX(last_sequence, sequence);
    pthread_mutex_unlock(&lock);
}
