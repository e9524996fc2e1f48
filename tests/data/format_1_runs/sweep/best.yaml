method: fuse
weight: 0.46
views: null
