# A libtorch_cpu.so that works, and one for each way in which a later PyTorch might not.
foreach(flaw NONE MISSING_SYMBOL SILENT NO_ENDS NAME_IS_NO_POINTER SCOPES_RENUMBERED)
  add_library(torch_${flaw} SHARED record_function.cpp)
  target_compile_definitions(torch_${flaw} PRIVATE FLAW_${flaw})
  set_target_properties(torch_${flaw} PROPERTIES OUTPUT_NAME torch_cpu CXX_STANDARD 17
                                                 LIBRARY_OUTPUT_DIRECTORY ${flaw})
endforeach()
