<?xml version="1.0"?>
<package format="3">
  <name>node</name>
  <version>1.0.0</version>
  <description>A program that uses a neighbouring package.</description>
  <maintainer email="tests@example.invalid">tests</maintainer>
  <license>MIT</license>
  <buildtool_depend>ament_cmake_core</buildtool_depend>
  <depend>weights</depend>
  <export><build_type>ament_cmake</build_type></export>
</package>
