cmake_minimum_required(VERSION 3.26)
project(agenttrace LANGUAGES C)

option(AGENTTRACE_WERROR "Treat compiler warnings as errors" OFF)
option(AGENTTRACE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.SABIModule)

# Writes KIND_list.h with a line ENTRY(stem) for each C file in FOLDER, so that the file
# policies/lru.c is all the core needs to find `policy_lru`.
function(list_folder kind folder)
  file(GLOB files CONFIGURE_DEPENDS ${folder}/*.c)
  set(entries "")
  foreach(file ${files})
    get_filename_component(stem ${file} NAME_WE)
    string(APPEND entries "ENTRY(${stem})\n")
  endforeach()
  file(CONFIGURE OUTPUT ${kind}_list.h CONTENT "${entries}")
endfunction()

list_folder(policy agenttrace/core/policies)
list_folder(router agenttrace/core/cluster/routers)
list_folder(queue agenttrace/core/cluster/queues)
list_folder(admission agenttrace/core/cluster/admission)
list_folder(prefetch agenttrace/core/cluster/prefetch)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS agenttrace/*.c)
python_add_library(_core MODULE ${sources} USE_SABI 3.11 WITH_SOABI)
set_target_properties(_core PROPERTIES C_STANDARD 11 C_STANDARD_REQUIRED ON C_EXTENSIONS OFF
                                       C_VISIBILITY_PRESET hidden)
target_include_directories(_core PRIVATE agenttrace/core ${CMAKE_CURRENT_BINARY_DIR})

if(NOT MSVC)
  # Fused multiply-add would make ranks, and so results, depend on the processor.
  # Policies read a run's state through their own types, hence no strict aliasing.
  target_compile_options(_core PRIVATE -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion
                                       -ffp-contract=off -fno-strict-aliasing -fno-math-errno)
  target_link_libraries(_core PRIVATE m)
endif()
if(AGENTTRACE_WERROR)
  set_target_properties(_core PROPERTIES COMPILE_WARNING_AS_ERROR ON)
endif()
if(AGENTTRACE_SANITIZE)
  target_compile_options(_core PRIVATE -g -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_link_options(_core PRIVATE -fsanitize=address,undefined)
endif()

install(TARGETS _core DESTINATION agenttrace)
install(DIRECTORY datasets pipelines DESTINATION agenttrace/shipped FILES_MATCHING PATTERN "*.toml")
