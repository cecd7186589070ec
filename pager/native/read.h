/* Reading an extent of any file: a data file, or one with an adapter. */
#pragma once

#include "file.h"

/* Read an extent into `buffer`, and the CRCs that `summed` should have into `crcs`, unless that is
 * NULL. A file without a descriptor is opened for this one read. The bytes read are added to
 * `outcome`, and its fault is replaced. file_read_bytes explains `buffer` and `streaming`.
 *
 * Unless it is NULL, `found` gets the CRCs that the sectors of a data file do have. The sectors
 * may then bypass the CPU's cache. */
void read_extent(const File *file, const Extent *extent, uint8_t *buffer, uint32_t *found,
                 bool streaming, const Extent *summed, uint32_t *crcs, Outcome *outcome);
