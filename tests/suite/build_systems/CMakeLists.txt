# Each term of BONUS is 0 at the base, and comes from another way of looking at the sources.
cmake_minimum_required(VERSION 3.14)
project(calc C)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_SOURCE_DIR})
set(MEASURED 0)
include(measure.cmake)

file(STRINGS read.h READ)
file(GLOB FOUND more/*.c)
list(LENGTH FOUND GLOBBED)
try_compile(COMPILES ${CMAKE_BINARY_DIR} ${CMAKE_SOURCE_DIR}/probe.c)
set(BROKEN 0)
if(NOT COMPILES)
    set(BROKEN 1)
endif()
set(EXISTING 0)
if(EXISTS ${CMAKE_SOURCE_DIR}/extra.h)
    set(EXISTING 1)
endif()
math(EXPR BONUS "${MEASURED} + ${READ} + ${GLOBBED} + ${BROKEN} + ${EXISTING}")

configure_file(table.txt table.inc COPYONLY)
# The checkout has a copy already, and CMake replaces that only if its time differs.
file(COPY template/optional.h DESTINATION ${CMAKE_SOURCE_DIR}/include)

add_executable(check check.c calc.c listed.h)
target_include_directories(check PRIVATE include ${CMAKE_BINARY_DIR})
target_compile_definitions(check PRIVATE BONUS=${BONUS})
add_executable(tool tool.c warns.c)
