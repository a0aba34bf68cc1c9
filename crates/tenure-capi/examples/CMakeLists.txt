cmake_minimum_required(VERSION 3.13)
project(examples C CXX)
set(CMAKE_CXX_STANDARD 17)

find_package(tenure 0.1 REQUIRED)

add_executable(model model.cpp)
target_link_libraries(model tenure::tenure)

add_executable(pool pool.c)
target_link_libraries(pool tenure::static)
