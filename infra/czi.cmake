# pylibCZIrw has no wheel for Python 3.14, and its build would clone these libraries. This has it use the system's.
set(LIBCZI_BUILD_PREFER_EXTERNALPACKAGE_EIGEN3 ON CACHE BOOL "" FORCE)
set(LIBCZI_BUILD_PREFER_EXTERNALPACKAGE_ZSTD ON CACHE BOOL "" FORCE)
set(LIBCZI_BUILD_CURL_BASED_STREAM OFF CACHE BOOL "" FORCE) # slideops gives it only local files
add_link_options(-Wl,--no-as-needed -lzstd) # the shared one, since Debian's static one cannot go into a module
