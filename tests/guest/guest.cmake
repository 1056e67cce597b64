# The guests, as options of scripts/guest. Between them they load rdma_cm before and after ib_uverbs, which decides
# whether the removal of a device is announced. Each boots once; every test starts from a saved copy of that boot.
set(rdmx_guest_6.12-rxe -k 6.12 -d rxe -o cm-first)
set(rdmx_guest_6.1-rxe -k 6.1 -d rxe -o uverbs-first)
set(rdmx_guest_6.12-siw -k 6.12 -d siw -o uverbs-first)
set(rdmx_guest_newest-rxe -k newest -d rxe -o cm-first)
set(rdmx_guests 6.12-rxe 6.1-rxe 6.12-siw newest-rxe)
# Only for tests that name it.
set(rdmx_guest_6.12-rxe-one-cpu ${rdmx_guest_6.12-rxe} -c 1)

# rdmx_add_guest_test(NAME [GUESTS guest...] [VERBS native|libibverbs...] COMMAND word...)
# One test, guest/GUEST/VERBS/NAME, for each combination; by default, all. The built programs are on its PATH.
function(rdmx_add_guest_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "GUESTS;VERBS;COMMAND")
  if(NOT test_GUESTS)
    set(test_GUESTS ${rdmx_guests})
  endif()
  if(NOT test_VERBS)
    set(test_VERBS native libibverbs)
  endif()
  foreach(guest IN LISTS test_GUESTS)
    if(NOT DEFINED rdmx_guest_${guest})
      message(FATAL_ERROR "There is no guest '${guest}'; there are: ${rdmx_guests}")
    endif()
    foreach(verbs IN LISTS test_VERBS)
      set(test guest/${guest}/${verbs}/${name})
      add_test(NAME ${test} COMMAND ${PROJECT_SOURCE_DIR}/scripts/guest ${rdmx_guest_${guest}} -t 900 --
        ${PROJECT_SOURCE_DIR}/tests/guest/enter ${PROJECT_BINARY_DIR}/bin ${verbs} ${test_COMMAND})
      set_tests_properties(${test} PROPERTIES
        LABELS guest TIMEOUT 1500 SKIP_RETURN_CODE 77 FAIL_REGULAR_EXPRESSION "${rdmx_no_tests_ran}")
    endforeach()
  endforeach()
endfunction()
