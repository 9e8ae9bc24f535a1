# pip builds without scripts/setup.sh. Where PATH has no toolchain, this takes conda-forge's.
set(fetched ${CMAKE_SOURCE_DIR}/.toolchain)
find_program(system_llvm llvm-config-22 NO_CACHE)
if(NOT system_llvm OR "$ENV{KINA_TOOLCHAIN}" STREQUAL conda)
  execute_process(COMMAND ${CMAKE_COMMAND} -E env KINA_TOOLCHAIN=conda scripts/setup.sh build
                  WORKING_DIRECTORY ${CMAKE_SOURCE_DIR} COMMAND_ERROR_IS_FATAL ANY)
endif()
if(EXISTS ${fetched})
  set(ENV{PATH} ${fetched}/bin:$ENV{PATH})
endif()
