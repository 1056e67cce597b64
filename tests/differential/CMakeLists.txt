# Random command sequences on the embedded device and on rxe or siw. Run in the guest; see tests/guest.
rdmx_add_test_program(rdmx-differential-tests ${CMAKE_CURRENT_SOURCE_DIR} rdmx::static)
